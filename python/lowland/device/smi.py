"""The queries of Ascend's `npu-smi` that programs make. Each device is a card with one chip."""

import argparse
import os
import sys

from lowland.device import capacity, settings


def _table(*rows: tuple[object, ...]) -> str:
    """Programs split its lines at runs of spaces."""
    return "\n".join("".join(f"{cell!s:<18}" for cell in row).rstrip() for row in rows)


def _fields(fields: dict[str, object]) -> str:
    return "\n".join(f"\t{name:<31}: {value}" for name, value in fields.items())


def _overview(cards: range, chip: str) -> str:
    rows = [("NPU", "Name", "Health", "HBM (MB)")]
    rows += [(str(card), chip, "OK", str(capacity.total_bytes() >> 20)) for card in cards]
    return "\n".join("".join(f"| {cell:<12}" for cell in row) + "|" for row in rows)


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("npu-smi", description=f"{__doc__} This is lowland's, and sets nothing.")
    parser.add_argument("command", choices=["info"])
    parser.add_argument("-l", action="store_true", help="list the cards")
    parser.add_argument("-m", action="store_true", help="map the cards to their chips' numbers")
    parser.add_argument("-t", choices=["board", "health", "memory", "topo"], help="what to show")
    cards = range(max(settings.DEFAULT_DEVICE_COUNT, *(each + 1 for each in settings.physical_ids() or [0])))
    parser.add_argument("-i", type=int, choices=cards, metavar="CARD")
    parser.add_argument("-c", type=int, choices=[0], metavar="CHIP")
    asked, chip = parser.parse_args(arguments), settings.soc().name.removeprefix("Ascend")
    if asked.m:
        header = "NPU ID", "Chip ID", "Chip Logic ID", "Chip Phy-ID", "Chip Name"
        print(_table(header, *((card, 0, card, card, f"Ascend {chip}") for card in cards)))
    elif asked.l:
        listed = (_fields({"NPU ID": card, "Chip Count": 1}) for card in cards)
        print(_fields({"Total Count": len(cards)}), *listed, sep="\n\n")
    elif asked.t == "topo":
        cores = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        links = ((f"NPU{card}", *("X" if card == other else "HCCS" for other in cards), cores) for card in cards)
        print(_table(("", *(f"NPU{card}" for card in cards), "CPU Affinity"), *links))
    elif asked.t is None:
        print(_overview(cards, chip))
    elif asked.i is None:
        parser.error(f"-t {asked.t} needs a card, such as -i 0")
    else:
        facts: dict[str, dict[str, object]] = {
            "board": {"Chip ID": 0, "Chip Type": "Ascend", "Chip Name": chip},
            "health": {"Chip ID": 0, "Health": "OK"},
            "memory": {"Chip ID": 0, "HBM Capacity(MB)": capacity.total_bytes() >> 20},
        }
        print(_fields({"NPU ID": asked.i} | facts[asked.t]))


if __name__ == "__main__":
    main(sys.argv[1:])
