"""An audit as text for the terminal."""

from bellflow.trust.findings import Audit, Comparison, Estimate, LogAudit


def summarise(audit: Audit | LogAudit) -> str:
    lines = [audit.verdict]
    if audit.discounted and audit.undiscounted:
        lines += ["", f"{'':<22}{'Of an episode':<46}Discounted by {audit.gamma}"]
        for field, discounted in vars(audit.discounted).items():
            if discounted:
                plain = _show(getattr(audit.undiscounted, field))
                lines.append(f"{field.replace('_', ' '):<22}{plain:<46}{_show(discounted)}")
    if isinstance(audit, LogAudit):
        note = f"Monte Carlo is the logging policy's return. Assumed: {audit.assumptions}"
        return "\n".join(lines + ["", note] * bool(audit.discounted))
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


def summarise_comparison(found: Comparison) -> str:
    width = max(len("logging policy"), *(len(one.run) for one in found.ranking)) + 2
    lines = [f"Return in up to {found.episode_steps:,} steps, from {found.episodes:,} logged episodes:", ""]
    for one in found.ranking:
        estimate = _show(Estimate(one.estimate, one.low, one.high, one.status))
        lines.append(f"{one.run:<{width}}{estimate:<46}{one.verdict:<13}{one.reason}")
    lines += [f"{'logging policy':<{width}}{_show(found.logging_policy)}", "", f"Assumed: {found.assumptions}"]
    return "\n".join(lines)


def _show(found: Estimate | None) -> str:
    if found is None:
        return "needs --baseline-episodes"
    return f"{found.estimate:.4g} ({found.low:.4g} to {found.high:.4g}) {found.status}"
