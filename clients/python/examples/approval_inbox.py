"""Goes through every session's open approvals, oldest first."""

import rewake

with rewake.Client() as client:
    for request in client.requests(kind=rewake.pb.REQUEST_KIND_APPROVAL):
        # The model wrote the arguments, so invisible characters are shown as escapes.
        print(f"{request.tool} {request.arguments!a}")
        said = input("yes, a reason to decline, or nothing to skip: ").strip()
        if said:
            try:
                client.reply(request, rewake.approve() if said == "yes" else rewake.decline(said))
            except (rewake.ConflictError, rewake.FailedPreconditionError) as error:
                print(f"Too late: {error}")
