from nearkin.auto.embedding import TrainingFold, correlations  # RENAMED

Lesson = TrainingFold  # RENAMED
__all__ = ["Lesson", "correlations"]  # RENAMED
