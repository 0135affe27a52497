"""Train an LDA on each calibration that a box prunes, and write it to SUBJECT.lda.json."""

import argparse
import json
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import outlierbox as ob

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, default=5560)
arguments = parser.parse_args()

# A batch is confirmed by the next `receive`, so a trainer that crashes gets it again.
with suppress(KeyboardInterrupt), ob.Receiver(arguments.port, consumer="trainer") as receiver:
    while True:
        batch = receiver.receive()
        lda = LinearDiscriminantAnalysis().fit(batch.values, batch.labels)
        model = {
            "classes": lda.classes_.tolist(),
            "weights": lda.coef_[0].tolist(),
            "intercept": lda.intercept_[0],
        }
        model_path = Path(f"{quote(str(batch.session), safe='')}.lda.json")
        temporary_path = model_path.with_suffix(".tmp")
        temporary_path.write_text(json.dumps(model))
        temporary_path.replace(model_path)  # so that a classifier never reads half a file
        print(f"{batch.session}: trained on {len(batch.values)} vectors", flush=True)
