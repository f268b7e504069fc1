from hf_ambinli.scoring.widget import launch_widget

launch_widget("soft_label_scores")
