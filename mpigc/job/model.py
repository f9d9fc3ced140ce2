"""The `[model]` table."""

from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from mpigc.job.table import Options, Table, one_of
from mpigc.plugins import is_reference

LINEAR_KINDS = ("least-squares", "logistic", "softmax")
NUMPY_KINDS = (*LINEAR_KINDS, "mlp")
TORCH_KINDS = ("cnn", "resnet20", "bilstm")


class ModelTable(Table):
    kind: Annotated[str, one_of(*NUMPY_KINDS, *TORCH_KINDS, references=True)]
    loss: Annotated[str, one_of("cross-entropy", "mse", references=True)] | None = None
    task: Annotated[str, one_of("classification", "regression")] | None = None
    l2: Annotated[float, Field(ge=0)] = 0.0
    hidden: Annotated[list[PositiveInt], Field(min_length=1)] | None = None
    dtype: Annotated[str, one_of("float32", "float64")] | None = None
    device: Annotated[str, one_of("cpu", "cuda")] = "cpu"
    chunk_size: PositiveInt | None = None
    options: Options = Field(default_factory=dict)

    @property
    def uses_torch(self) -> bool:
        return self.kind not in NUMPY_KINDS

    @property
    def classifies(self) -> bool:
        if self.task:
            return self.task == "classification"
        return self.kind != "least-squares" and self.loss != "mse"

    @model_validator(mode="after")
    def _check_pairs(self) -> Self:
        own_loss = self.loss is not None and is_reference(self.loss)
        if self.hidden and self.kind != "mlp":
            raise ValueError('hidden applies only to kind = "mlp". Use options for other networks')
        if self.task and not own_loss:
            raise ValueError("task is needed only with a loss of your own. Remove it")
        if not self.uses_torch and (own_loss or self.options or self.device != "cpu"):
            raise ValueError(
                f"{self.kind} is a NumPy model, which takes no options, no GPU and no loss of "
                f"your own. Remove these, or use {', '.join(TORCH_KINDS)} or a PyTorch factory"
            )
        if self.kind in LINEAR_KINDS:
            loss = "mse" if self.kind == "least-squares" else "cross-entropy"
            if self.loss not in (None, loss):
                raise ValueError(f"the loss of {self.kind} is always {loss}. Remove loss")
        return self
