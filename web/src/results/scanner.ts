/**
 * Walks JSON that is known to be valid. `JSON.parse` would change a node's rows: it drops a column
 * whose name repeats, moves one that is named by a number, and rounds long numbers.
 */
export class Scanner {
  private at = 0;

  constructor(private readonly json: string) {}

  /** Calls `visit` at each item of an array or each key of an object, which must take it. */
  each(visit: () => void) {
    if (!"[{".includes(this.next())) {
      this.raw();
      return;
    }
    this.at++;
    while (!"]}".includes(this.next())) visit();
    this.at++;
  }

  /** Takes a value as it is written. */
  raw(): string {
    this.next();
    const start = this.at;
    let depth = 0;
    do {
      const character = this.next();
      if (character === "") throw new Error("the server's reply ended early");
      if (character === '"') this.passString();
      else if ("[{]}".includes(character)) {
        depth += "[{".includes(character) ? 1 : -1;
        this.at++;
      } else this.passWord();
    } while (depth > 0);
    return this.json.slice(start, this.at);
  }

  /** Takes a string's text, nothing for null, and the JSON of anything else. */
  text(): string {
    const raw = this.raw();
    if (raw[0] !== '"') return raw === "null" ? "" : raw;
    return raw.includes("\\") ? JSON.parse(raw) : raw.slice(1, -1);
  }

  /** Passes over what stands between values, and gives the character after it. */
  private next(): string {
    for (;;) {
      const code = this.json.charCodeAt(this.at);
      if (!(code <= 0x20 || code === 0x2c || code === 0x3a)) return this.json.charAt(this.at);
      this.at++;
    }
  }

  private passWord() {
    do this.at++;
    while (!",]} \t\r\n".includes(this.json.charAt(this.at)));
  }

  private passString() {
    for (this.at++; this.at < this.json.length; this.at++) {
      const code = this.json.charCodeAt(this.at);
      if (code === 0x22) break;
      if (code === 0x5c) this.at++;
    }
    this.at++;
  }
}
