"""Compress the PNG images stored in notebooks by converting each to a palette: NOTEBOOK..."""

import base64
import io
import json
import sys
from pathlib import Path

from PIL import Image

PALETTE_SIZE = 64  # enough for a plot's colors and their antialiasing


def compress_images(path: Path) -> None:
    "Quantize each full-color image in the notebook at `path`."
    notebook = json.loads(path.read_text(encoding="utf-8"))
    outputs = [output.get("data", {}) for cell in notebook["cells"] for output in cell.get("outputs", [])]
    for data in outputs:
        if "image/png" not in data:
            continue
        image = Image.open(io.BytesIO(base64.b64decode(data["image/png"])))
        if image.mode != "P":
            buffer = io.BytesIO()
            image.convert("RGB").quantize(PALETTE_SIZE, Image.Quantize.FASTOCTREE).save(
                buffer, "png", optimize=True
            )
            data["image/png"] = base64.b64encode(buffer.getvalue()).decode()
    path.write_text(
        json.dumps(notebook, indent=1, ensure_ascii=False, sort_keys=True) + "\n", encoding="utf-8"
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        compress_images(Path(name))
