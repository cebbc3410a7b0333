"""Labels each row of a CSV with LOTUS's sem_map. Usage: lotus_map.py URL MODEL FILE PROMPT"""

import sys
from unittest.mock import MagicMock

# LOTUS imports these for its embeddings, which sem_map does not use.
for unused in ("torch", "sentence_transformers"):
    sys.modules[unused] = MagicMock()

import lotus
import pandas
from lotus.models import LM

url, model, file, prompt = sys.argv[1:]
lotus.settings.configure(lm=LM(model=f"openai/{model}", api_base=url, api_key="none", max_batch_size=64))
print(len(pandas.read_csv(file).sem_map(prompt + " {text}")))
