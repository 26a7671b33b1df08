# From the repository's root:  docker build -f deploy/Dockerfile -t dkselect:local .
# One image serves as scheduler, worker and job, so their versions cannot differ.
FROM python:3.11-slim

COPY pyproject.toml README.md /source/
COPY dkselect /source/dkselect
RUN python3 -m venv /app && /app/bin/pip install --no-cache-dir "/source[s3]" && rm -r /source

# The install belongs to root and may be mounted read-only, so compiled kernels and other caches go in /tmp.
ENV PATH=/app/bin:$PATH HOME=/tmp USER=dkselect NUMBA_CACHE_DIR=/tmp/numba PYTHONUNBUFFERED=1
USER 1000:1000
WORKDIR /tmp
ENTRYPOINT ["dkselect"]
CMD ["--help"]
