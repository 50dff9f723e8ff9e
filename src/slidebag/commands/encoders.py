from rich.console import Console
from rich.table import Table

from slidebag.encoders.base import ENCODERS
from slidebag.plugins import PluginFiles, use_plugins

LEGEND = """
Tile is the side in pixels that its authors use, at 0.5 µm/px. A dash leaves a
choice to you or to the network. Check each licence at the weights' source.
Any timm name, hf-hub:owner/name and transformers:owner/name work too."""


def list_encoders(plugins: PluginFiles) -> None:
    use_plugins(plugins)
    table = Table("Name", "Size", "Tile", "Input", "Pooling", "Licence", box=None, padding=(0, 1, 0, 0))
    for name, encoder in sorted(ENCODERS.items()):
        size = f"{encoder.parameters:,} M" if encoder.parameters else None
        cells = size, encoder.tile_size, encoder.input_size, encoder.pooling, encoder.licence
        table.add_row(name, *(str(cell or "-") for cell in cells))
    Console(markup=False, highlight=False, width=120).print(table)
    print(LEGEND)
