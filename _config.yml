title: cwlib
author: The cwlib authors
copyright: "2027"
only_build_toc_files: true
exclude_patterns: [".*", "_build", "build", "data", "runs"]
execute:
  execute_notebooks: "off" # Only papermill runs notebooks.
bibtex_bibfiles: [book/references.bib]
sphinx:
  recursive_update: true
  config:
    smartquotes_action: qe # Not dashes, which would turn --help into one.
    # The full list, because the default one includes Thebe, which raises a script error.
    extensions:
      - cwlib.book.site
      - jupyter_book
      - myst_nb
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_design
      - sphinx_external_toc
      - sphinx_togglebutton
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx.ext.viewcode
      - sphinxcontrib.bibtex
      - sphinxcontrib.katex
    html_show_search_summary: false # A page on a disk cannot read another.
    html_static_path: [book/_static]
    html_js_files: [walk.js, page.js]
    html_css_files: [book.css]
    html_theme_options:
      navbar_persistent: []
    katex_css_path: katex/katex.min.css
    bibtex_reference_style: author_year
    autodoc_member_order: bysource
    autodoc_typehints: none
    napoleon_use_ivar: true
    nitpicky: true
    nitpick_ignore_regex: [["py:.*", "(torch|numpy|PIL|collections)\\..*"]]
    myst_heading_anchors: 2
    nb_merge_streams: true
    nb_render_markdown_format: myst
