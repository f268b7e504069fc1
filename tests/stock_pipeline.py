"""Print what `pipeline()` gives for saved models, in a process that cannot import hf_ambinli."""

import json
import subprocess
import sys

if __name__ == "__main__":
    sys.modules["hf_ambinli"] = None
    from transformers import pipeline

    directories, pairs = json.load(sys.stdin)
    inputs = [{"text": first, "text_pair": second} for first, second in pairs]
    outputs = [pipeline("text-classification", directory)(inputs, top_k=None) for directory in directories]
    json.dump([[{entry["label"]: entry["score"] for entry in row} for row in rows] for rows in outputs], sys.stdout)


def stock_probabilities(directories, pairs, classes):
    """A `(models, rows, classes)` nested list."""
    request = json.dumps([[str(directory) for directory in directories], pairs])
    process = subprocess.run([sys.executable, "-I", __file__], input=request, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return [[[row[name] for name in classes] for row in rows] for rows in json.loads(process.stdout)]
