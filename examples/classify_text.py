"""Tell from a dictionary definition what kind of thing it describes, by TF-IDF and cosine.

The data is Princeton's WordNet. On Debian and Ubuntu: `sudo apt-get install wordnet-base`.
"""

from pathlib import Path

from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline

from nearkin import KNeighborsClassifier

KINDS = {"05": "animal", "08": "body part", "13": "food", "15": "place", "20": "plant"}

# A line is a meaning: its second field is the kind, and its definition follows a bar.
lines = Path("/usr/share/wordnet/data.noun").read_text("utf-8").splitlines()
entries = [(line.partition("|")[2], line.split()[1]) for line in lines if "|" in line]
texts, kinds = zip(*((text, KINDS[code]) for text, code in entries if code in KINDS), strict=True)
train, test, train_kinds, test_kinds = train_test_split(texts, kinds, random_state=0)

model = make_pipeline(
    TfidfVectorizer(), KNeighborsClassifier(15, weights="distance", metric="cosine")
).fit(train, train_kinds)

for text in ("a thick soup of beans and bacon", "a small nocturnal mammal with a bushy tail"):
    print(f"{text}: {model.predict([text])[0]}")
print(f"{len(test):,} unseen definitions: accuracy {model.score(test, test_kinds):.3f}")
