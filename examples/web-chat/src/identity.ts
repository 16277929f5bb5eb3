// Tokens from the stand-in. With a real identity provider, its SDK replaces this file and SignIn.tsx.

export interface User {
  name: string;
  /** A JWT that has not ended. */
  token: () => Promise<string>;
}

const KEY = "stand-in-name";

function userNamed(name: string): User {
  const token = async () => {
    const response = await fetch(`/stand-in/token?name=${encodeURIComponent(name)}`, { method: "POST" });
    if (!response.ok) throw new Error(await response.text());
    return response.text();
  };
  return { name, token };
}

export function signedInUser(): User | undefined {
  const name = sessionStorage.getItem(KEY);
  return name === null ? undefined : userNamed(name);
}

export async function signIn(name: string): Promise<User> {
  const user = userNamed(name);
  await user.token();
  sessionStorage.setItem(KEY, name);
  return user;
}

export function signOut(): void {
  sessionStorage.removeItem(KEY);
}
