async def test_the_api_needs_a_token(web):
    async with web.visitor() as stranger:
        assert (await stranger.get("/healthz")).status_code == 200
        assert (await stranger.get("/api/v1/nothing")).status_code == 401
        assert (await stranger.get("/runs?a=b")).headers["location"] == "/sign-in?next=%2Fruns%3Fa%3Db"
    assert (await web.http.get("/api/v1/nothing")).status_code == 404
