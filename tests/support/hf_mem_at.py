"""Runs the hf-mem package, whose host is fixed, against HF_ENDPOINT. usage: hf_mem_at.py FLAG..."""

import os

import httpx2
from hf_mem.cli import main

HUB = "https://huggingface.co"
plain_get = httpx2.AsyncClient.get


def get_from_endpoint(client, url, **options):
    return plain_get(client, url.replace(HUB, os.environ.get("HF_ENDPOINT", HUB).rstrip("/")), **options)


if __name__ == "__main__":
    httpx2.AsyncClient.get = get_from_endpoint
    main()
