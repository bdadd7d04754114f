import csv
import os

import httpx2
from PIL import Image, ImageDraw, ImageFont

from perdure import ToolContext, tool

WIDTH, ROW, MIDDLE, LONGEST = 900, 40, 560, 260


@tool(effect="read")
def best_sectors() -> list[dict[str, str | float]]:
    """The ten sectors that rose most this week, each with its change in percent."""
    sectors = httpx2.get(os.environ["SECTORS_URL"]).raise_for_status().json()
    return sorted(sectors, key=lambda each: each["percent"], reverse=True)[:10]


@tool(effect="idempotent")
def draw_chart(context: ToolContext) -> str:
    """Draw sectors.csv as bars, in sectors.png."""
    with (context.workspace / "sectors.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["sector"]: float(row["percent"]) for row in csv.DictReader(file)}
    image, font = Image.new("RGB", (WIDTH, ROW * (len(rows) + 1)), "white"), ImageFont.load_default(18)
    pen, scale = ImageDraw.Draw(image), LONGEST / (max(map(abs, rows.values())) or 1)
    for number, (sector, percent) in enumerate(rows.items(), 1):
        y, (left, right) = number * ROW, sorted([MIDDLE, MIDDLE + percent * scale])
        pen.rectangle((left, y - 12, right, y + 12), "seagreen" if percent >= 0 else "firebrick")
        pen.text((20, y), sector, "black", font, "lm")
        pen.text((right + 8, y), f"{percent:+.1f}%", "black", font, "lm")
    image.save(context.workspace / "sectors.png")
    return "sectors.png"
