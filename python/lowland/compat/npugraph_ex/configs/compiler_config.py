from lowland.fx.config import CompilerConfig as CompilerConfig


def _process_kwargs_options(config: CompilerConfig, keywords: dict[str, dict[str, object]]) -> None:
    config.apply_options(keywords.get("options"))
