# Untested: this image has never been built. See docs/deploying.md.
FROM python:3.12-slim

RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git ripgrep tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 baton \
    && install --directory --owner baton /data

WORKDIR /src
COPY requirements.lock .
RUN pip install --no-cache-dir --no-deps --require-hashes -r requirements.lock
COPY . .
RUN pip install --no-cache-dir --no-deps --no-build-isolation .

USER baton
# Holds agents.yaml, .env and the store.
WORKDIR /data
VOLUME /data
EXPOSE 8787
# tini reaps what shell commands leave behind.
ENTRYPOINT ["tini", "--", "baton"]
CMD ["run"]
