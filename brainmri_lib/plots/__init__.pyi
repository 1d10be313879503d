from .agreement import Agreement, compute_agreement, plot_bland_altman
from .block_diagram import plot_block_diagram
from .charts import (
    plot_confusion_matrices,
    plot_estimates_against_claim,
    plot_reliability_diagram,
    plot_roc_curves,
    plot_training_curves,
)
from .claims import AccuracyComparison, plot_scoreboard
from .comparison_report import write_comparison_report
from .flowchart import plot_flowchart
from .network_diagram import plot_network_diagram
from .page import say, say_which_data, show, show_html, show_source
from .risk_coverage import plot_risk_coverage_curves
from .scans import Panel, plot_image_grid, plot_recorded_masks
from .segmenter_table import build_segmenter_table
from .slider import show_slider
from .style import BLUE, GREEN, ORANGE, RED, create_figure
from .tables import (
    build_ablation_table,
    build_metric_table,
    build_settings_table,
    build_validation_table,
    format_estimate,
    format_percentage_points,
    styled,
)
from .unet_diagram import plot_unet_diagram
from .volumes import build_orthogonal_panels, render_point_clouds, show_in_3d

__all__ = [
    "AccuracyComparison",
    "Agreement",
    "BLUE",
    "GREEN",
    "ORANGE",
    "Panel",
    "RED",
    "build_ablation_table",
    "build_metric_table",
    "build_orthogonal_panels",
    "build_segmenter_table",
    "build_settings_table",
    "build_validation_table",
    "compute_agreement",
    "create_figure",
    "format_estimate",
    "format_percentage_points",
    "plot_bland_altman",
    "plot_block_diagram",
    "plot_confusion_matrices",
    "plot_estimates_against_claim",
    "plot_flowchart",
    "plot_image_grid",
    "plot_network_diagram",
    "plot_recorded_masks",
    "plot_reliability_diagram",
    "plot_risk_coverage_curves",
    "plot_roc_curves",
    "plot_scoreboard",
    "plot_training_curves",
    "plot_unet_diagram",
    "render_point_clouds",
    "say",
    "say_which_data",
    "show",
    "show_html",
    "show_in_3d",
    "show_slider",
    "show_source",
    "styled",
    "write_comparison_report",
]
