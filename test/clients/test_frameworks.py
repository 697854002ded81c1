"""LangChain's two stores and LlamaIndex's. A row's text is its id."""

import asyncio
import uuid

import pytest
import sqlalchemy as sa
from langchain_core.embeddings import Embeddings
from langchain_postgres import Column, PGEngine, PGVector, PGVectorStore
from langchain_postgres.v2 import indexes
from llama_index.core.schema import TextNode
from llama_index.core.vector_stores import MetadataFilter, MetadataFilters, VectorStoreQuery
from llama_index.vector_stores import postgres as llama
from rows import COUNT, DIM, QUERY, VECTORS, K, assert_nearest, distances

TEXTS = [str(id) for id in range(COUNT)]
IDS = [str(uuid.UUID(int=id)) for id in range(COUNT)]
METADATA = [{"shelf": id % 4} for id in range(COUNT)]
PAST_FIRST_SHELF = [id for id in range(COUNT) if id % 4 > 0]
NEAREST = int(distances("cosine").argmin())
OTHERS = [id for id in range(COUNT) if id != NEAREST]


class Lookup(Embeddings):
    def embed_documents(self, texts):
        return [VECTORS[int(text)].tolist() for text in texts]

    def embed_query(self, text):
        return QUERY.tolist()


def check_langchain(store, through, index):
    def search(**options):
        with through(index):
            found = store.similarity_search_with_score("query", K, **options)
        assert all(each.metadata == METADATA[int(each.page_content)] for each, _ in found)
        return [(each.page_content, distance) for each, distance in found]

    assert_nearest(search(), "cosine")
    assert_nearest(search(filter={"shelf": {"$gt": 0}}), "cosine", PAST_FIRST_SHELF)

    # This reads the vectors back. With no weight on diversity, it keeps the nearest.
    with through(index):
        varied = store.max_marginal_relevance_search("query", K, fetch_k=20, lambda_mult=1)
    ids = [int(each.page_content) for each in varied]
    assert_nearest([(id, distances("cosine")[id]) for id in ids], "cosine")

    store.delete([IDS[NEAREST]])
    assert_nearest(search(), "cosine", OTHERS)


@pytest.mark.parametrize("length", [DIM, None], ids=["sized", "unsized"])
def test_langchain_pgvector(url, through, length):
    engine = sa.create_engine(url("psycopg"), poolclass=sa.NullPool)
    store = PGVector(Lookup(), connection=engine, embedding_length=length)
    store.add_texts(TEXTS, METADATA, IDS)

    # This store leaves the index to its user.
    key = "embedding" if length else f"(embedding::vector({DIM}))"
    index = f"CREATE INDEX by_hand ON langchain_pg_embedding USING hnsw ({key} vector_cosine_ops)"
    with engine.begin() as db:
        db.execute(sa.text(f"{index}; ANALYZE"))
    check_langchain(store, through, "by_hand")


@pytest.mark.parametrize(
    ("driver", "index", "options"),
    [
        ("asyncpg", indexes.HNSWIndex, indexes.HNSWQueryOptions),
        ("psycopg", indexes.IVFFlatIndex, indexes.IVFFlatQueryOptions),
    ],
)
def test_langchain_pgvectorstore(url, through, driver, index, options):
    engine = PGEngine.from_connection_string(url(driver))
    engine.init_vectorstore_table("docs", DIM, metadata_columns=[Column("shelf", "integer")])
    store = PGVectorStore.create_sync(
        engine, Lookup(), "docs", metadata_columns=["shelf"], index_query_options=options()
    )
    store.add_texts(TEXTS, METADATA, IDS)
    store.apply_vector_index(index(name="docs_nearest"))
    assert store.is_valid_index("docs_nearest")
    check_langchain(store, through, "docs_nearest")
    asyncio.run(engine.close())


@pytest.mark.parametrize("half", [False, True], ids=["vector", "halfvec"])
def test_llama_index(url, through, half):
    store = llama.PGVectorStore(
        connection_string=str(url("psycopg2")),
        async_connection_string=str(url("asyncpg")),
        table_name="docs",
        embed_dim=DIM,
        use_halfvec=half,
        initialization_fail_on_error=True,
        hnsw_kwargs={
            "hnsw_m": 16,
            "hnsw_ef_construction": 64,
            "hnsw_ef_search": 40,
            "hnsw_dist_method": "halfvec_cosine_ops" if half else "vector_cosine_ops",
        },
    )
    store.add(
        [
            TextNode(id_=id, text=text, metadata=metadata, embedding=x.tolist())
            for id, text, metadata, x in zip(IDS, TEXTS, METADATA, VECTORS, strict=True)
        ]
    )

    async def check(among, *filters):
        query = VectorStoreQuery(
            QUERY.tolist(), K, filters=MetadataFilters(filters=filters) if filters else None
        )
        for asynchronous in (False, True):
            with through("data_docs_embedding_idx"):
                result = await store.aquery(query) if asynchronous else store.query(query)
            scored = zip(result.nodes, result.similarities, strict=True)
            assert_nearest([(node.text, 1 - score) for node, score in scored], "cosine", among)

    async def use():
        await check(range(COUNT))
        await check(PAST_FIRST_SHELF, MetadataFilter(key="shelf", operator=">", value=0))
        store.delete_nodes([IDS[NEAREST]])
        await check(OTHERS)
        await store.close()

    asyncio.run(use())
