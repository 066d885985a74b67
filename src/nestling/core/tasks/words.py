from nestling.core.wording import figure_name, figure_title, measure_of

__all__ = ["figure_name", "figure_title", "measure_of"]
