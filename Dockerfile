FROM python:3.13-slim
RUN useradd --create-home perdure
COPY . /src
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[postgres,otel]" && rm -rf /src \
    && install -d -o perdure -m 777 /data
USER perdure
ENV PERDURE_HOME=/data
WORKDIR /agent
ENTRYPOINT ["perdure"]
CMD ["worker"]
