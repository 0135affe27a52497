"""Receive one batch of JSON vectors from a box: python consumer.py [PORT]"""

import sys

import zmq

port = int(sys.argv[1]) if len(sys.argv) > 1 else 5560
context = zmq.Context()
features, stimulations = context.socket(zmq.PULL), context.socket(zmq.PULL)
features.connect(f"tcp://127.0.0.1:{port + 2}")
stimulations.connect(f"tcp://127.0.0.1:{port + 3}")
completion = stimulations.recv_json()
while "batch" not in completion:  # an error, a reset or an alarm
    print(completion["message"], file=sys.stderr)
    completion = stimulations.recv_json()
# The completion can overtake the vectors. Its count tells how many to wait for.
kept = [features.recv_json() for _ in range(completion["count"])]
if any(vector["batch"] != completion["batch"] for vector in kept):
    sys.exit("another consumer has received a part of this batch; see `outlierbox batches`")
print(f"batch {completion['batch']}: kept {len(kept)} of {completion['received']}")
