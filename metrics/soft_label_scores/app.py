from pathlib import Path

from hf_ambinli.scoring.widget import launch_widget

launch_widget(Path(__file__).with_name("soft_label_scores.py"))
