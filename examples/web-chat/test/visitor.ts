import { join } from "node:path";
import type { Locator, Page } from "playwright-core";

/** A person at the page. */
export class Visitor {
  constructor(readonly page: Page) {}

  get chatId(): string {
    return new URL(this.page.url()).hash.replace("#chat=", "");
  }

  button(name: string): Locator {
    return this.page.getByRole("button", { name, exact: true });
  }

  async signIn(name: string): Promise<void> {
    await this.page.getByLabel("Name").fill(name);
    await this.button("Sign in").click();
    await this.page.getByText("How can we help?").waitFor();
  }

  async send(text: string): Promise<void> {
    await this.page.getByLabel("Message", { exact: true }).fill(text);
    await this.button("Send").click();
  }

  /** Waits for this text in the conversation. */
  sees(text: string): Promise<void> {
    return this.page.getByRole("log").getByText(text).last().waitFor();
  }

  /** Waits for this text and for the page to be at rest, and gives the text of every message. */
  async settles(text: string): Promise<string[]> {
    await this.sees(text);
    await this.page.locator("[role=log][aria-busy=false]").waitFor();
    return this.page.locator("article > .text").allTextContents();
  }

  /** Waits for this title, and gives all that the sidebar lists. */
  async chats(title: string): Promise<string[]> {
    const sidebar = this.page.getByRole("navigation");
    await sidebar.getByRole("link", { name: title }).waitFor();
    return sidebar.getByRole("link").allTextContents();
  }

  /** Saves a screenshot in the folder that REWAKE_TEST_SCREENSHOTS names, if it is set. */
  async picture(name: string): Promise<void> {
    const folder = process.env.REWAKE_TEST_SCREENSHOTS;
    if (folder) await this.page.screenshot({ path: join(folder, `${name}.png`) });
  }
}
