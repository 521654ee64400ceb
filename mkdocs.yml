site_name: lowland
site_dir: build/manual
use_directory_urls: false  # so that it can be read from disk
theme: {name: readthedocs, highlightjs: false}
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
