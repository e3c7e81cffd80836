# One image for the scheduler, the workers and JupyterLab, since Dask needs their versions to match.
# Build it from the top of the repository: docker build -f deploy/Dockerfile -t ppca-dask:local .
FROM python:3.12-slim

COPY pyproject.toml README.md LICENSE /src/
COPY ppca_dask /src/ppca_dask
RUN pip install --no-cache-dir "/src[all]" "jupyterlab>=4.3"

RUN useradd --create-home --uid 1000 dask && install -d -o dask -g dask /data
COPY --chown=dask:dask examples /data/examples

# A number, because Kubernetes cannot tell from a name that the user is not root.
USER 1000
WORKDIR /data
CMD ["ppca-dask", "--help"]
