"""Why a model predicts what it does: the result, its two displays, and `explain` itself."""
