import { type SubmitEvent, useState } from "react";
import { Notice } from "./controls.js";
import { signIn, type User } from "./identity.js";

export function SignIn({ onSignIn }: { onSignIn: (user: User) => void }) {
  const [name, setName] = useState("");
  const [problem, setProblem] = useState<string>();
  function submit(event: SubmitEvent) {
    event.preventDefault();
    signIn(name.trim()).then(onSignIn, (error: unknown) =>
      setProblem(error instanceof Error ? error.message : String(error)),
    );
  }
  return (
    <form className="sign-in" onSubmit={submit}>
      <h1>Rewake chat</h1>
      <p className="notice">
        This sign-in is a stand-in for an identity provider. It takes any name, with no password.
      </p>
      <label>
        Name
        <input autoFocus required value={name} onChange={(event) => setName(event.target.value)} />
      </label>
      {problem && <Notice role="alert" text={problem} />}
      <button className="primary">Sign in</button>
    </form>
  );
}
