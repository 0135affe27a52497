"""Training of the classifier, which `core` defines because the rule `cv` uses it too."""

from ..core.lda import CannotTrain, Lda, fit_lda

__all__ = ["CannotTrain", "Lda", "fit_lda"]
