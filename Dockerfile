FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/turnkeeper \
    && /opt/turnkeeper/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM python:3.11-slim
COPY --from=build /opt/turnkeeper /opt/turnkeeper
ENV PATH=/opt/turnkeeper/bin:$PATH
RUN useradd --create-home --uid 10001 turnkeeper
USER 10001
WORKDIR /home/turnkeeper
CMD ["turnkeeper", "--help"]
