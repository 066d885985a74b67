"""The names of a graph's outputs. All but the logits come from a built-in backbone, or its detector."""

LOGITS = "logits"
EMBEDDING = "embedding"
# Statistics of several blocks, in one vector.
FEATURES = "features"
# The last block's vector for each place in the image. An earlier block's has that block's number after it.
PATCHES = "patches"
# Of shape (batch, 1): how far an image's strangest patches are from the memory. A typical known image has 1.
ANOMALY_SCORE = "anomaly_score"
# Of shape (batch, rows, columns): each patch's distance from the memory, on the score's scale.
ANOMALY_MAP = "anomaly_map"

# Added to a variance before its root is taken, where the gradient would otherwise be infinite.
VARIANCE_FLOOR = 1e-6
