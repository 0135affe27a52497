"""Classify one subject's online vectors that pass a box's gate, with the trainer's latest LDA."""

import argparse
import json
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import outlierbox as ob

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("subject")
parser.add_argument("--port", type=int, default=5560)
arguments = parser.parse_args()
subject = arguments.subject
model_path = Path(f"{quote(subject, safe='')}.lda.json")

with suppress(KeyboardInterrupt), ob.Receiver(arguments.port, session=subject) as receiver:
    print(f"{subject}: waiting for online vectors", flush=True)
    while True:
        live = receiver.passed()
        for drop in live.dropped:
            print(f"{subject}: artifact, {drop.reason}", flush=True)
        if not model_path.exists():
            print(f"{subject}: no model yet; is trainer.py running?", flush=True)
        elif len(live.values):
            model = json.loads(model_path.read_text())
            scores = live.values @ model["weights"] + model["intercept"]
            for score, cue in zip(scores, live.labels, strict=True):
                prediction = model["classes"][int(score > 0)]
                print(f"{subject}: predicted {prediction}, cue {cue}", flush=True)
