from hf_ambinli.scoring.widget import launch_widget

launch_widget("jsd")
