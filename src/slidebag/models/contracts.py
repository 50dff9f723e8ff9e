"""Whether a component keeps its contract, tried on random input. Built-in ones pass the same checks."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

import torch
from torch import Tensor, nn

from slidebag.aggregators.base import Aggregator
from slidebag.components import Component
from slidebag.config.schema import check_aggregator_settings
from slidebag.encoders.base import Encoder
from slidebag.encoders.names import stored_encoder
from slidebag.errors import SlidebagError
from slidebag.methods.ibmil.intervention import intervene
from slidebag.mil.bags import Bag
from slidebag.mil.contract import Aggregate, Classifier, Network
from slidebag.mil.training import learned, restore
from slidebag.models.assembly import build_network
from slidebag.plugins import blaming_plugins, use_plugins
from slidebag.records import validated
from slidebag.store.specs import Choice, Weights
from slidebag.targets.base import TARGETS

SIZES = (1, 7, 300)
FEATURES = 64


def check_plugin(plugin: str | PathLike[str] | Aggregator | Encoder, features: int = FEATURES) -> None:
    """Raise a SlidebagError that names the first broken rule. Give a plug-in file, or one component."""
    if not isinstance(plugin, Component):
        for kind in use_plugins(plugin):
            check_plugin(validated(kind, {}, kind.name), features)  # type: ignore[arg-type]
        return
    with blaming_plugins():
        if isinstance(plugin, Encoder):
            check_encoder(plugin, {})
            return
        check_aggregator_settings(type(plugin))
        for outputs, loss in enumerate(TARGETS.default.losses, start=2):
            check_aggregator(plugin, features, TARGETS.default.chosen_with(outputs=outputs, loss=loss))


def check_aggregator(aggregator: Aggregator, features: int, target: Choice, sizes: Sequence[int] = SIZES) -> None:
    build = partial(build_network, aggregator, features, target)
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        for size in sizes:
            torch.manual_seed(0)
            coords = torch.stack([torch.arange(size) % 16, torch.arange(size) // 16], 1).float()
            rules = _aggregator_rules(build, Bag(torch.randn(size, features), coords), target.options["outputs"])
            if broken := next((rule for rule, kept in rules if not kept), None):
                raise SlidebagError(
                    f"The aggregator '{aggregator.name}' must {broken}, but does not on a bag of {size}. Correct it."
                )


def _aggregator_rules(build: Callable[[], Network], bag: Bag, outputs: int) -> Iterator[tuple[str, Any]]:
    """Each rule, and whether it holds. Later ones count on those before them."""
    network, given = build().eval(), bag.tiles.clone()
    other, label = torch.tensor(network.objective.examples(outputs))
    classifier, taken = getattr(network, "classifier", None), []
    yield "keep a slidebag.Classifier in `self.classifier`", isinstance(classifier, Classifier)
    network.classifier.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0]))
    with torch.no_grad():
        first = bag.through(network)
    yield "return a slidebag.Aggregate", isinstance(first, Aggregate)
    yield "leave its input unchanged", torch.equal(bag.tiles, given)
    yield f"give logits of the shape ({outputs},)", first.logits.shape == (outputs,)
    shape = network.classifier.rows, network.classifier.width
    yield f"give an embedding of its classifier's shape, {shape}", first.embedding.shape == shape
    yield "give the embedding that its classifier takes", any(torch.equal(each, first.embedding) for each in taken)
    yield "score every tile, as (N,) or (classes, N)", first.scores.shape == (outputs, len(given))
    yield "give finite numbers", first.logits.isfinite().all() and first.scores.isfinite().all()
    with torch.no_grad():
        again, *told = (bag.through(network, each).logits for each in (None, other, label))
    yield "give the same logits each time in evaluation mode", torch.equal(again, first.logits)
    yield "use the label for its extra losses alone", torch.equal(*told)

    bag = replace(bag, tiles=given.requires_grad_())
    loss = network.loss(bag.through(network.train(), label), label)
    yield "give finite losses, each a single number", loss.ndim == 0 and loss.isfinite()
    loss.backward()
    yield "pass a gradient to its input, for VIB", given.grad is not None and given.grad.isfinite().all()
    twin = build()
    restore(twin, learned(network))
    with torch.no_grad():
        same = torch.allclose(bag.through(twin.eval()).logits, bag.through(network.eval()).logits)
    yield "keep all its state in parameters and buffers", same

    adjusted = intervene(twin, torch.randn(3, shape[1])).train()
    adjusted.loss(bag.through(adjusted, label), label).backward()
    yield "take its logits from `self.classifier`, for IBMIL", adjusted.classifier.linear.weight.grad is not None


def check_encoder_of(weights: Weights) -> None:
    """If it is a plug-in's."""
    if weights.plugin:
        check_encoder(stored_encoder(weights.name, weights.plugin), weights.arguments or {})


def check_encoder(encoder: Encoder, arguments: dict[str, Any]) -> None:
    """Its weights are not needed."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.manual_seed(0)
        for rule, kept in _encoder_rules(encoder, arguments):
            if not kept:
                raise SlidebagError(f"The encoder '{encoder.label}' must {rule}, but does not. Correct it.")


def _encoder_rules(encoder: Encoder, arguments: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    network = encoder.build(arguments)
    yield "build a torch module", isinstance(network, nn.Module)
    images = torch.randn(2, 3, 256, 256)
    if size := encoder.input_format(network, arguments)[1]:
        images = encoder.resize(images, size)

    def features(module: nn.Module, batch: Tensor) -> Any:
        batch = batch.contiguous(memory_format=torch.channels_last)
        return encoder.tokens(module.eval(), batch)[0] if encoder.pooling else encoder.pool(module.eval()(batch))

    found = features(network.requires_grad_(False), images)
    yield "give (tiles, features), by itself or through `pool`", isinstance(found, Tensor) and found.shape[:-1] == (2,)
    alone = features(network, images[:1])
    yield "encode a tile the same way in any batch", (alone - found[:1]).norm() <= 1e-3 * alone.norm()
    twin = encoder.build(arguments).requires_grad_(False)
    twin.load_state_dict(network.state_dict())
    restored = features(twin, images[:1])
    yield "keep all its state in parameters and buffers", (restored - alone).norm() <= 1e-3 * alone.norm()
