import { useState } from "react";
import { createRoot } from "react-dom/client";
import { App } from "./App.js";
import { signedInUser, signOut } from "./identity.js";
import { SignIn } from "./SignIn.js";

function Page() {
  const [user, setUser] = useState(signedInUser);
  function leave() {
    signOut();
    history.replaceState(null, "", location.pathname);
    setUser(undefined);
  }
  return user ? <App user={user} onSignOut={leave} /> : <SignIn onSignIn={setUser} />;
}

createRoot(document.getElementById("root") ?? document.body).render(<Page />);
