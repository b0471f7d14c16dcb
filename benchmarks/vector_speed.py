"""Times the ways to find one audience's 300 nearest passages: python -m benchmarks.vector_speed

sqlite-vec is timed with --sqlite-vec, and pgvector with --store postgres if the server has it.
"""

import argparse
import asyncio
import sqlite3
from time import perf_counter

import numpy as np

from benchmarks.search_speed import report, timed
from benchmarks.stores import add_store_option, opened
from gateway.sessions.context.embeddings import arrays
from gateway.store.search.search_index import sql

WIDTH, NEAREST = 384, 300


def random_vectors(count, seed):
    vectors = np.random.default_rng(seed).standard_normal((count, WIDTH), np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


async def plain_arrays(store, vectors, queries):
    with store.transaction() as db:
        for number, vector in enumerate(arrays.packed(vectors), 1):
            columns = "id, shelf, position, asks, length, thread, speaker, labels, stop_words, terms"
            sql(db, f"INSERT INTO search_passage ({columns}) VALUES (?1, 1, ?1, FALSE, 0, '', '', '', '', '')", number)
            sql(db, "INSERT INTO search_vector VALUES (?1, ?1, 1, 'model', '[0]', ?2)", number, vector)
        sql(db, "ANALYZE")
    copy, in_store, whole = arrays.Arrays(store), [], []
    for query in queries:
        started = perf_counter()
        blocks = await copy.blocks("model", WIDTH, [1])
        in_store.append((perf_counter() - started) * 1000)
        arrays.nearest(blocks, query, queries[:8], None)
        whole.append((perf_counter() - started) * 1000)
    report("arrays, first search", whole[:1])
    report("arrays", whole[1:])
    report("arrays, of which on the store's thread", in_store[1:])


def with_sqlite_vec(extension, vectors, queries):
    db = sqlite3.connect("")
    db.enable_load_extension(True)
    db.load_extension(extension)
    db.execute(f"CREATE VIRTUAL TABLE v USING vec0(vector int8[{WIDTH}] distance_metric=cosine)")
    db.executemany("INSERT INTO v (vector) VALUES (vec_int8(?))", zip(arrays.packed(vectors)))
    nearest = f"SELECT rowid, distance FROM v WHERE vector MATCH vec_int8(?) AND k = {NEAREST}"
    report("sqlite-vec", [timed(lambda q=q: db.execute(nearest, [q]).fetchall()) for q in arrays.packed(queries)])


def with_pgvector(db, vectors, queries):
    sql(db, f"CREATE EXTENSION vector; CREATE TABLE v (id SERIAL, vector vector({WIDTH}))")
    with db.connection().connection.cursor().copy("COPY v (vector) FROM STDIN") as copy:
        for vector in vectors:
            copy.write_row([str(np.rint(vector * 1000).astype(int).tolist())])
    nearest = f"SELECT id FROM v ORDER BY vector <=> CAST(? AS vector) LIMIT {NEAREST}"
    report("pgvector, exact", [timed(lambda q=q: sql(db, nearest, str(q.tolist()))) for q in queries])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vectors", type=int, default=100_000)
    parser.add_argument("--sqlite-vec", metavar="FILE", help="its vec0 library, for a Python that can load extensions")
    add_store_option(parser)
    options = parser.parse_args()
    vectors, queries = random_vectors(options.vectors, 1), random_vectors(30, 2)
    print(f"{'milliseconds':<44}     p50     p95     max")
    with opened(options.store) as store:
        asyncio.run(plain_arrays(store, vectors, queries))
        with store.transaction() as db:
            if db.is_postgres and sql(db, "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
                with_pgvector(db, vectors, queries)
    if options.sqlite_vec:
        with_sqlite_vec(options.sqlite_vec, vectors, queries)


if __name__ == "__main__":
    main()
