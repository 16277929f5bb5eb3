version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  except:
    # The API follows Google's AIPs, where a call returns the resource itself.
    - RPC_REQUEST_RESPONSE_UNIQUE
    - RPC_RESPONSE_STANDARD_NAME
    - SERVICE_SUFFIX
  ignore_only:
    # Admission and Runner both have an Interrupt.
    RPC_REQUEST_STANDARD_NAME:
      - proto/rewake/v1/runner.proto
breaking:
  use:
    - FILE
