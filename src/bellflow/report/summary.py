"""An audit as text for the terminal."""

from bellflow.trust.findings import Audit, Estimate


def summarise(audit: Audit) -> str:
    lines = [audit.verdict, "", f"{'':<22}{'Of an episode':<46}Discounted by {audit.gamma}"]
    for field in ("model_return", "real_return", "gap", "monte_carlo", "distribution_free"):
        plain, discounted = (_show(getattr(found, field)) for found in (audit.undiscounted, audit.discounted))
        lines.append(f"{field.replace('_', ' '):<22}{plain:<46}{discounted}")
    split = audit.decomposition
    lines += [
        "",
        f"Really better than the policy that gathered its data: {split.improved}",
        f"{'real improvement':<22}{_show(split.real_improvement)}",
        f"{'model error':<22}{_show(split.model_error)}",
        f"{'model improvement':<22}{_show(split.model_improvement)}",
        "",
        f"{'recommended beta':<22}{audit.recommended_beta} {audit.recommended_beta_status}",
        *(
            f"{bound.name:<22}{bound.value:.4g} {bound.status}{', vacuous' * bound.vacuous}"
            for bound in audit.bounds
        ),
    ]
    return "\n".join(lines)


def _show(found: Estimate | None) -> str:
    if found is None:
        return "needs --baseline-episodes"
    return f"{found.estimate:.4g} ({found.low:.4g} to {found.high:.4g}) {found.status}"
