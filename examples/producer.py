"""Send 500 simulated vectors and a trigger to a box: python producer.py [PORT [SESSION]]"""

import random
import sys
from datetime import datetime

import zmq

port = int(sys.argv[1]) if len(sys.argv) > 1 else 5560
# A session name separates these vectors from any that an interrupted run left in the box.
session = sys.argv[2] if len(sys.argv) > 2 else datetime.now().isoformat()
with zmq.Context() as context:
    features, stimulations = context.socket(zmq.PUSH), context.socket(zmq.PUSH)
    features.connect(f"tcp://127.0.0.1:{port}")
    stimulations.connect(f"tcp://127.0.0.1:{port + 1}")
    for index in range(500):
        values = [random.gauss(0, 1) for _ in range(6)]
        features.send_json(
            {"type": "features", "values": values, "label": index % 2, "session": session}
        )
    # The trigger can overtake the vectors. Its count tells the box how many to wait for.
    train = {"type": "stimulation", "name": "OVTK_StimulationId_Train"}
    stimulations.send_json({**train, "count": 500, "session": session})
    features.close(linger=-1)
    stimulations.close(linger=-1)
