from nestling.core.labels.writing import label_csv, label_field

__all__ = ["label_csv", "label_field"]
