import { isUtf8 } from "node:buffer";
import { readdir, readFile, realpath, stat } from "node:fs/promises";
import { join, sep } from "node:path";

const MAX_FILES = 10_000;
const MAX_FILE_BYTES = 1024 * 1024;
const MAX_TEXT_BYTES = 4 * 1024 * 1024;
/** What package managers and archivers leave behind. */
const LITTER = ["node_modules", "__pycache__", "__MACOSX"];
/** Stands for a file of which Rewake keeps only the path. */
const NOT_TEXT = Uint8Array.of(0);

/** Reads a folder of `NAME/SKILL.md` for `putAgent`, without hidden entries and links that lead out of it. */
export async function readSkills(folder: string): Promise<{ path: string; data: Uint8Array }[]> {
  const files = [];
  let textBytes = 0;
  for await (const { path, target, size } of walk(await realpath(folder), [])) {
    const data = size > MAX_FILE_BYTES ? NOT_TEXT : await readText(target);
    files.push({ path, data });
    if (data !== NOT_TEXT) textBytes += data.length;
    if (files.length > MAX_FILES) throw new RangeError(`${folder}: expected at most ${MAX_FILES} files`);
    if (textBytes > MAX_TEXT_BYTES) throw new RangeError(`${folder}: expected at most 4 MiB of text`);
  }
  if (!files.some(({ path }) => /(^|\/)SKILL\.md$/i.test(path)))
    throw new Error(`${folder}: expected a skill, as NAME/SKILL.md`);
  return files;
}

async function* walk(
  root: string,
  parts: string[],
): AsyncGenerator<{ path: string; target: string; size: number }, void> {
  const entries = await readdir(join(root, ...parts), { withFileTypes: true });
  for (const entry of entries.sort((a, b) => (a.name < b.name ? -1 : 1))) {
    if (entry.name.startsWith(".") || LITTER.includes(entry.name)) continue;
    const path = [...parts, entry.name];
    if (entry.isDirectory()) {
      yield* walk(root, path);
      continue;
    }
    const named = join(root, ...path);
    const target = entry.isSymbolicLink() ? await realpath(named).catch(() => "") : named;
    const found = target.startsWith(join(root, sep)) ? await stat(target) : undefined;
    if (found?.isFile()) yield { path: path.join("/"), target, size: found.size };
  }
}

/** Images and the like would only fill the request. Rewake reads UTF-8, and UTF-16 with a byte order mark. */
async function readText(path: string): Promise<Uint8Array> {
  const data = await readFile(path);
  const isUtf16 = ["fffe", "feff"].includes(data.toString("hex", 0, 2));
  return isUtf16 || (isUtf8(data) && !data.includes(0)) ? data : NOT_TEXT;
}
