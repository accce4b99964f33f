"""Fitted models as `torch.nn.Module`s. Their buffers are all that is stored, and `forward` defines the scores."""
