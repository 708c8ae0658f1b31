def parse_moment(text):
    import pandas as pd
    return pd.Timestamp(text).as_unit("ns").value
