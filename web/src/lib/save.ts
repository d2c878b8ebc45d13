/** Hands the browser a file to download. */
export function save(name: string, contents: Blob) {
  // With any other type, a browser that opened the file might run it as part of this page.
  const url = URL.createObjectURL(contents.slice(0, contents.size, "application/octet-stream"));
  Object.assign(document.createElement("a"), { href: url, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}
