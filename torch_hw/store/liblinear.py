"""A linear SVM in LIBLINEAR's model format."""

from torch_hw.learners.model import Model
from torch_hw.modules.linear import Linear, in_user_units
from torch_hw.runtime import files, threads
from torch_hw.runtime.errors import InputError
from torch_hw.runtime.files import PathLike

_MOST_FEATURES = 50_000_000  # the format has a line for each, used or not


def export_liblinear(model: Model, path: PathLike) -> None:
    """The scaling is folded into the weights, so LIBLINEAR's `predict` takes the raw file."""
    if not isinstance(module := model.module, Linear):
        raise InputError(
            f"only a linear SVM can be exported to LIBLINEAR, not the {model.learner.title}; name the file .onnx"
        )
    if module.shape.pairs:
        raise InputError("LIBLINEAR has no pairs of classes; train with multiclass ovr, or name the file .onnx")
    if model.schema.format == "table" or model.schema.base != 1:
        raise InputError("LIBLINEAR needs a model trained on a libSVM file with indices from 1")
    classes = model.classes
    if classes.dtype.kind not in "iuf" or (classes % 1).any() or abs(classes).max() >= 2**31:
        raise InputError("LIBLINEAR needs integer labels")
    if model.width > _MOST_FEATURES:
        raise InputError(f"{model.width:,} features are past the limit of {_MOST_FEATURES:,} for a LIBLINEAR file")
    weights = module.widened(in_user_units(module))
    # With two classes, LIBLINEAR gives a positive score to the label that is listed first.
    labels = " ".join(str(int(label)) for label in (classes[::-1] if len(classes) == 2 else classes))
    header = f"solver_type L2R_L1LOSS_SVC_DUAL\nnr_class {len(classes)}\nlabel {labels}\n"
    header += f"nr_feature {model.width}\nbias 1\nw\n"
    with files.atomic(path) as file:
        file.write(header.encode())
        for span in threads.spans(len(weights), 1 << 16):
            file.write("".join(" ".join(map(repr, row)) + " \n" for row in weights[span].tolist()).encode())
