"""`raykb info`: its options and its output."""

import raykb
from raykb.cli import options, printing


def info(bank: options.BankPath, at: options.At = None, json: options.Json = False) -> None:
    """Show a bank's version, encoder and labels."""
    found = raykb.Bank(bank).info(at=at)
    if json:
        return printing.as_json(found)
    remarks = ", fast" if found["fingerprint"]["precision"] == "fast" else ""
    remarks += ", indexed" if found["index"] else ""
    print(
        f"Version {found['version']}: {found['samples']:,} samples in {len(found['labels']):,} "
        f"classes, encoder {found['encoder']}{remarks}.\n"
    )
    printing.label_counts(found["labels"], "Samples")
    if found["descriptions"]:
        print()
        rows = (
            (label, text, found["labels"].get(label, 0))
            for label, text in found["descriptions"].items()
        )
        printing.table(["Label", "Description", "Samples"], rows, numbers=1)
