version: v2
clean: true
inputs:
  - directory: ../../proto
    exclude_paths: [../../proto/rewake/v1/runner.proto]
plugins:
  - local: protoc-gen-es
    out: src/gen
    opt: [target=ts, import_extension=js]
