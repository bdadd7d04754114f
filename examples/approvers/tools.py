from perdure import ToolError, tool

CLAIMS = {"C-101": "sales", "C-103": "research", "C-104": "support"}
APPROVERS = {"sales": "Ingrid Solheim", "research": "Kofi Mensah", "support": "Priya Raman"}
PHONES = {"Ingrid Solheim": "555-0114", "Kofi Mensah": "555-0152", "Priya Raman": "555-0187"}


@tool(effect="read")
def get_claim(claim: str) -> str:
    """Get the department of an expense claim, by its number, such as C-100."""
    if claim not in CLAIMS:
        raise ToolError(f"There is no claim {claim}.")
    return f"Claim {claim} is from the department {CLAIMS[claim]}."


@tool(effect="read")
def find_approver(department: str) -> str:
    """Get the name of the person who approves a department's claims."""
    if not (name := APPROVERS.get(department.lower())):
        raise ToolError(f"There is no department {department}. Use get_claim to find a claim's department.")
    return f"{name} approves the claims of {department}."


@tool(effect="read")
def get_phone(name: str) -> str:
    """Get a person's phone number, by their full name."""
    if name not in PHONES:
        raise ToolError(f"Nobody has the name {name}. Use find_approver to find an approver's name.")
    return f"{name} has the phone number {PHONES[name]}."
