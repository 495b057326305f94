# One image for the scheduler, the workers and the command:  docker build -f workflows/Dockerfile -t graphmill .
FROM python:3.12-slim

# Triton compiles its launchers with gcc, and Numba's threads need OpenMP.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev libgomp1 \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY gnn gnn
COPY pipeline pipeline
RUN pip install --no-cache-dir --constraint constraints.txt .

RUN useradd --create-home --uid 1000 graphmill
USER 1000
WORKDIR /home/graphmill
ENV MLFLOW_DISABLE_TELEMETRY=true
CMD ["graphmill", "doctor"]
