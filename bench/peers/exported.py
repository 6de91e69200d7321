"""The models that PyTorch both runs and exports to ONNX. They need the torchvision, transformers and onnx packages."""

import torch
from torch import Tensor, nn


class Bert(nn.Module):
    def __init__(self) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        self.encoder = BertModel(BertConfig(hidden_size=384, num_hidden_layers=6, intermediate_size=1536))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.encoder(input_ids=input_ids, attention_mask=attention_mask, return_dict=False)[0]


def fold_batch_norms(parent: nn.Module) -> None:
    """The exporter does this too. In a ResNet, each batch norm is declared just after its convolution."""
    children = list(parent.named_children())
    for (name, child), (next_name, following) in zip(children, children[1:]):
        if isinstance(following, nn.BatchNorm2d):
            setattr(parent, name, nn.utils.fuse_conv_bn_eval(child, following))
            setattr(parent, next_name, nn.Identity())
    for _, child in children:
        fold_batch_norms(child)


def exported(name: str, inputs: dict[str, Tensor], path: str) -> nn.Module:
    import torchvision

    model = (Bert() if name == "bert" else torchvision.models.get_model(name)).eval()
    arguments = tuple(inputs.values())
    torch.onnx.export(
        model, arguments, path, input_names=list(inputs), output_names=["output"], opset_version=17, dynamo=False
    )
    fold_batch_norms(model.eval())
    return model.requires_grad_(False).to(memory_format=torch.channels_last)
