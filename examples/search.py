"""Search the paragraphs of some text files by meaning, in a server that has vdb installed.

pip install 'psycopg[binary]' huggingface_hub onnxruntime 'tokenizers>=1'
python examples/search.py dbname=mine 'how do I get disk space back?' docs/*.md
"""

import argparse
from pathlib import Path

import onnxruntime
import psycopg
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
SCHEMA = """
    CREATE EXTENSION IF NOT EXISTS vdb;
    CREATE TEMP TABLE paragraphs (file text, body text, embedding vector(384));
    CREATE INDEX ON paragraphs USING vdb (embedding vector_cosine_ops)"""
SEARCH = """
    SELECT 1 - (embedding <=> %s) AS similarity, file, body FROM paragraphs
    ORDER BY similarity DESC LIMIT 3"""


class Embedder:
    def __init__(self) -> None:
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        tokenizer.padding = None
        self.tokenizer = tokenizer.compile()
        self.model = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))

    def __call__(self, text: str) -> str:
        """The mean of the tokens' vectors. A Python list prints as a vector's text."""
        tokens = self.tokenizer.encode(text)
        feed = {
            "input_ids": [tokens.ids],
            "attention_mask": [tokens.attention_mask],
            "token_type_ids": [tokens.type_ids],
        }
        return str(self.model.run(None, feed)[0][0].mean(axis=0).tolist())


def main() -> None:
    parser = argparse.ArgumentParser(description="Search text files by meaning.")
    parser.add_argument("database", help="a connection string")
    parser.add_argument("question")
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()
    embed = Embedder()

    with psycopg.connect(arguments.database) as db:
        db.execute(SCHEMA)
        with db.cursor().copy("COPY paragraphs FROM STDIN") as copy:
            for file in arguments.files:
                for body in filter(str.strip, file.read_text().split("\n\n")):
                    copy.write_row((str(file), body, embed(body)))
        for similarity, file, body in db.execute(SEARCH, [embed(arguments.question)]):
            print(f"{similarity:.2f} {file}\n{body}\n")


if __name__ == "__main__":
    main()
