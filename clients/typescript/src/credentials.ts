import { Code, ConnectError, type Interceptor } from "@connectrpc/connect";
import { CallError } from "./errors.js";
import { ErrorReason } from "./v1.js";

export type TokenCallback = () => string | Promise<string>;

export interface Credentials {
  apiKey?: string;
  /** An end user's token, in place of a key. A function is called at the first call, and when its token has expired. */
  token?: string | TokenCallback;
}

/** Makes what puts the key or the token on each call. */
export function authorize({ apiKey, token }: Credentials): Interceptor {
  if (apiKey && token !== undefined) throw new TypeError("give apiKey or token, and not both");
  if (typeof token === "function") return refreshing(token);
  const header = token === undefined ? apiKey && bearer("apiKey", apiKey) : bearer("token", token);
  return (next) => (request) => {
    if (header) request.header.set("authorization", header);
    return next(request);
  };
}

function bearer(name: string, secret: unknown): string {
  if (typeof secret !== "string" || !secret)
    throw new TypeError(`${name} must be a string that is not empty`);
  // The platform's own complaint would quote the secret.
  if (!/^[!-~]+$/.test(secret)) throw new TypeError(`${name} must be ASCII without white space`);
  return `Bearer ${secret}`;
}

/** All calls share one token. The first that finds it expired drops it, and the next try fetches another. */
function refreshing(callback: TokenCallback): Interceptor {
  let current: Promise<string> | undefined;
  const fetchHeader = async () => bearer("a token", await callback());
  return (next) => async (request) => {
    const used = (current ??= fetchHeader());
    const drop = () => {
      if (current === used) current = undefined;
    };
    const fail = (error: unknown): never => {
      if (new CallError(error).reason === ErrorReason.TOKEN_EXPIRED) drop();
      throw error;
    };
    async function* checked<Message>(messages: AsyncIterable<Message>) {
      try {
        yield* messages;
      } catch (error) {
        fail(error);
      }
    }

    try {
      request.header.set("authorization", await unlessAborted(used, request.signal));
    } catch (error) {
      drop();
      const message = `the token callback failed: ${error instanceof Error ? error.message : String(error)}`;
      throw new ConnectError(message, Code.Unauthenticated, undefined, undefined, error);
    }
    const response = await next(request).catch(fail);
    return response.stream ? { ...response, message: checked(response.message) } : response;
  };
}

function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(new Error("the call was aborted"));
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject);
  });
}
