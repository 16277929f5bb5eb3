import { configureTextEncoding, getTextEncoding } from "@bufbuild/protobuf/wire";

const lenient = new TextDecoder("utf-8", { ignoreBOM: true });
const strict = new TextDecoder("utf-8", { ignoreBOM: true, fatal: true });

export function decodeUtf8(bytes: Uint8Array, isStrict?: boolean): string {
  return (isStrict ? strict : lenient).decode(bytes);
}

/** Protobuf-ES drops U+FEFF from the start of a string, which would shift deltas. Its only remedy is global. */
export function keepByteOrderMarks(): void {
  configureTextEncoding({ ...getTextEncoding(), decodeUtf8 });
}
